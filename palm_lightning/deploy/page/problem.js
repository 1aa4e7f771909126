/** A failure with a message for the person. Its fields are those of the HTTP API's answers. */
export class Problem extends Error {
  constructor(answer) {
    super(answer.error);
    Object.assign(this, answer);
  }

  /** A failed scan's cause and advice, or any other message, as full sentences. */
  static words(error) {
    if (!error.reason) return error.message;
    return `${error.message[0].toUpperCase()}${error.message.slice(1)}.`;
  }
}

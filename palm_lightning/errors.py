"""The two errors that are part of the product, as opposed to bugs."""


class InputError(Exception):
    """Something the user can fix. The message names the cause and the fix; the CLI exits 2."""


class FailedScan(Exception):
    """A readable photo that gives no ROI. The message says why."""

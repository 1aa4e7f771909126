import pytest

from palm_lightning.errors import InputError
from palm_lightning.tables import read_table, write_table


def read(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return [(row.text("subject"), row.number("score")) for row in read_table(tmp_path / "t.csv", ["subject", "score"])]


@pytest.mark.parametrize(
    "text",
    [
        "subject,score\n007,0.5\n",
        "\ufeffSubject;SCORE\r\n007;0,5\r\n;\r\n",
        "My results, June\n\nsubject\tscore\n\n007\t5e-1",
        'sep=,\n"score", "subject",\n"0,5", "007",\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == [("007", 0.5)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("subject,score\n\n1,nan\n", "line 3: score is 'nan'"),
        ("subject,score\n1,0,5\n", "line 2: 3 cells"),
        ('subject,score\n1,980\n1,"1,365"\n', "line 3: score is '1,365'"),
        ("subject;score\n1;1.365\n1;0,5\n", "line 2: score is '1.365'"),
        ("name,score\n", "columns subject, score"),
        ("subject,score,Score\n", "twice"),
        ("subject,score\né,1\n".encode("cp1252"), "UTF-8"),
    ],
)
def test_doubtful_tables_name_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_other_numbers_settle_what_a_comma_means(tmp_path):
    assert read(tmp_path, 'subject,score\na,"1,365"\nb,"0,5"\n') == [("a", 1.365), ("b", 0.5)]
    assert read(tmp_path, "subject;score\na;1,365\n") == read(tmp_path, "subject,score\na,1.365\n") == [("a", 1.365)]


def test_text_never_becomes_a_formula_and_reads_back(tmp_path):
    names = ["=1+1", "@x", "-a", "'=b", "plain"]
    write_table(tmp_path / "out.csv", ["subject", "score"], [(name, -1.5) for name in names])
    lines = (tmp_path / "out.csv").read_text()
    assert not any(line[0] in "=@-+" for line in lines.splitlines())
    assert read(tmp_path, lines) == [(name, -1.5) for name in names]

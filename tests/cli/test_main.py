import sys

import pytest
from helpers import finish, start

from palm_lightning.cli.main import COMMANDS


def test_help_imports_nothing_heavy():
    script = f"""
import sys, contextlib
from palm_lightning.cli.main import main
for command in [[], *([name] for name in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
assert not {{"torch", "numpy"}} & set(sys.modules)
"""
    assert finish(start(script, launcher=[sys.executable, "-c"])).count("usage: palm-lightning") == len(COMMANDS) + 1


@pytest.mark.parametrize(
    "arguments",
    [[], ["train"], ["fit"], ["fit", "--config=nothing"], ["threshold", "absent.csv"], ["threshold", "x", "--far=5"]],
)
def test_bad_usage_exits_2(cli, arguments):
    assert "error:" in cli(*arguments, status=2)

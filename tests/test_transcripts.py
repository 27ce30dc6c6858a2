"""Plays the command transcripts in tests/transcripts/.

A transcript is prose, with commands and their output indented by two spaces:

    A missing file is bad input.

      $ dryepoch run nothing.json
      nothing.json: cannot open: * (glob)
      [2]

`$ ` starts a command and `> ` continues it. The output (stdout and stderr) follows, then `[status]` unless that
is 0. A line that ends in ` (glob)` may use * and ?; one that ends in ` (re)` is a regular expression. A line of `...`
stands for any number of lines. Trailing spaces, and blank lines at the end of an output, are ignored.

One bash runs all of a file's commands, in an empty folder, with `dryepoch` on PATH and the checkout in $ROOT. The
checkout's path is shown as `$ROOT` in the output, and the folder's as `$PWD`.
"""

import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import pytest

MARK = "@@ end of a command, status"


@dataclass
class Command:
    line: int
    text: str
    expected: list[str] = field(default_factory=list)


def parse(transcript):
    commands, command = [], None
    for number, line in enumerate(transcript.splitlines(), 1):
        if line.startswith("  $ "):
            commands.append(command := Command(number, line[4:]))
        elif line and not line.startswith("  "):
            command = None
        elif command and not command.expected and (line.startswith("  > ") or line == "  >"):
            command.text += "\n" + line[4:]
        elif command:
            command.expected.append(line[2:])
    return commands


def tidy(lines):
    return "\n".join(line.rstrip() for line in lines).rstrip().splitlines()


def pattern(line):
    if line == "...":
        # An exit status is never skipped.
        return r"(?:(?!\[\d+\]\n\Z).*\n)*"
    if line.endswith(" (re)"):
        return f"(?:{line.removesuffix(' (re)')})\n"
    if line.endswith(" (glob)"):
        return re.escape(line.removesuffix(" (glob)")).replace(r"\*", ".*").replace(r"\?", ".") + "\n"
    return re.escape(line) + "\n"


def play(transcript, folder, program, root):
    """A report for each command whose output or status is not as written."""
    commands = parse(transcript)
    assert commands, "the transcript has no commands"
    for name in ("bin", "work"):
        (folder / name).mkdir()
    (folder / "bin/dryepoch").symlink_to(program)
    script = folder / "script"
    script.write_text("".join(f"{command.text}\nprintf '\\n{MARK} %d\\n' $?\n" for command in commands))
    done = subprocess.run(
        ["bash", "-o", "pipefail", script],
        cwd=folder / "work",
        env={**os.environ, "PATH": f"{folder}/bin:{os.environ['PATH']}", "ROOT": str(root), "LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="backslashreplace",
        timeout=300,
        check=False,
    )
    shown = done.stdout.replace(f"{folder}/work", "$PWD").replace(f"{root}/", "$ROOT/")
    outputs = re.findall(f"(.*?)\n{MARK} (\\d+)\n", shown, re.DOTALL)
    assert len(outputs) == len(commands), f"the shell ended early:\n{shown}"
    for command, (output, status) in zip(commands, outputs, strict=True):
        lines = tidy(output.splitlines()) + ([] if status == "0" else [f"[{status}]"])
        expected = tidy(command.expected)
        if not re.fullmatch("".join(map(pattern, expected)), "".join(line + "\n" for line in lines)):
            yield "\n  ".join([f"line {command.line}: $ {command.text}\nexpected:", *expected]) + "\n  ".join(
                ["\ngot:", *lines]
            )


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("transcripts/*.t")), ids=lambda path: path.name)
def test_transcript(path, tmp_path, program, root):
    if reports := list(play(path.read_text(), tmp_path, program, root)):
        pytest.fail("\n\n".join(f"{path.name}: {report}" for report in reports), pytrace=False)


@pytest.mark.parametrize(
    ("lines", "passes"),
    [
        (["$ x=1", "$ cat <<END", "> a $x", "> END", "a 1"], True),
        (["$ echo 12.5 ms >&2; false", "1?.* ms (glob)", "[1]"], True),
        (["$ seq 5", "1", "...", r"\d (re)"], True),
        (["$ echo a", "b"], False),
        (["$ seq 2", "1"], False),
        (["$ false | cat"], False),
        (["$ true", "[1]"], False),
        (["$ seq 2; false", "..."], False),
    ],
)
def test_the_player_compares_output_and_status(lines, passes, tmp_path, program, root):
    transcript = "Prose.\n\n" + "".join(f"  {line}\n" for line in lines)
    assert (list(play(transcript, tmp_path, program, root)) == []) == passes

import json

from tests.support import cli, write, write_jsonl


def test_a_run_notes_the_targets_files_and_none_of_its_own(tmp_path):
    program = """
        from locket import lock_file
        def f(given):
            with lock_file("own.lock"):
                return open("data.txt").read()
    """
    write(tmp_path / "m.py", program)
    write(tmp_path / "data.txt", "a")
    write_jsonl(tmp_path / "g.jsonl", [{"input": 1}])
    cli("run", "m.py:f", "--cases", "g.jsonl", "--out", "out", cwd=tmp_path, status=0)
    lines = (tmp_path / "out" / "files.jsonl").read_text().splitlines()
    noted = {name for line in lines for name in json.loads(line)}
    assert {"data.txt", "own.lock"} <= noted
    assert [name for name in noted if name.startswith("out")] == []

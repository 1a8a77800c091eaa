"""Add newly recorded cases to tests/data/ops: python -m tools.opgen.store FOLDER TOPIC

They go into an archive of their own, named after its content. No archive is ever rewritten, so that two branches can
both add cases, and git keeps each case once.
"""

import hashlib
import io
import sys
import tarfile
from pathlib import Path

from tests.helpers.cases import DATA, cases_in, op_cases


def packed(cases):
    """The same cases always give the same bytes."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:xz") as archive:
        for case in cases:
            for file in sorted(path for path in case.folder.rglob("*") if path.is_file()):
                member = tarfile.TarInfo(f"{case.name}/{file.relative_to(case.folder).as_posix()}")
                member.size = file.stat().st_size
                archive.addfile(member, io.BytesIO(file.read_bytes()))
    return buffer.getvalue()


def main(folder, topic):
    stored = {case.name for case in op_cases()}
    found = cases_in(Path(folder))
    new = [case for case in found if case.name not in stored]
    if not new:
        raise SystemExit(f"{folder} holds no case that is not stored already.")
    data = packed(new)
    path = DATA / "ops" / f"{topic}-{hashlib.sha256(data).hexdigest()[:8]}.tar.xz"
    path.write_bytes(data)
    print(f"{len(new)} cases in {path}; {len(found) - len(new)} left out, since a stored case has their name")


if __name__ == "__main__":
    main(*sys.argv[1:])

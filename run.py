"""Set up a private environment in .venv if need be, then run Quanvex or its tests.

python3 run.py demo      any `quanvex` command works here
python3 run.py test      further arguments go to pytest
python3 run.py docs      builds the manual as a site
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
HOME = ROOT / ".venv"
PROGRAMS = HOME / ("Scripts" if os.name == "nt" else "bin")


def install(extras):
    """Install the checkout, unless these very requirements are installed already."""
    stamp = HOME / f"installed{extras}"
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print("Installing into .venv. The first time, this takes a few minutes.", flush=True)
    if not any(PROGRAMS.glob("pip*")):
        venv.create(HOME, with_pip=True, symlinks=os.name != "nt")
    options = ["--quiet", "--no-compile"] if extras else ["--quiet"]  # the tests import little of what they install
    if subprocess.call([PROGRAMS / "python", "-m", "pip", "install", *options, "--editable", f"{ROOT}{extras}"]):
        sys.exit("The installation failed; pip's message is above.")
    stamp.write_text(wanted)


def main(arguments):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("Quanvex needs Python 3.11 or later.")
    # Extras are installed without bytecode. If none were kept either, every process would compile PyTorch anew.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if arguments[:1] == ["test"]:
        install("[test]")
        return subprocess.call([PROGRAMS / "python", "-m", "pytest", *arguments[1:]], cwd=ROOT)
    if arguments == ["docs"]:
        install("[docs]")
        return subprocess.call([PROGRAMS / "python", "-m", "zensical", "build", "--strict"], cwd=ROOT)
    install("")
    return subprocess.call([PROGRAMS / "quanvex", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""Install the project in .venv, and run its demo, checks or manual. It needs only Python 3.11+."""

import argparse
import ctypes
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"

# Debian's packages. Each maps to a library or program whose presence shows that it is installed.
QT_PACKAGES = {
    "libdbus-1-3": "libdbus-1.so.3",
    "libegl1": "libEGL.so.1",
    "libfontconfig1": "libfontconfig.so.1",
    "libgl1": "libGL.so.1",
    "libglib2.0-0": "libglib-2.0.so.0",
    "libxcb-cursor0": "libxcb-cursor.so.0",
    "libxcb-icccm4": "libxcb-icccm.so.4",
    "libxcb-image0": "libxcb-image.so.0",
    "libxcb-keysyms1": "libxcb-keysyms.so.1",
    "libxcb-randr0": "libxcb-randr.so.0",
    "libxcb-render-util0": "libxcb-render-util.so.0",
    "libxcb-shape0": "libxcb-shape.so.0",
    "libxkbcommon-x11-0": "libxkbcommon-x11.so.0",
}
VIRTUAL_SCREEN = {"libgl1-mesa-dri": "libGLX_mesa.so.0", "xauth": "xauth", "xvfb": "Xvfb"}
BROWSER = {"chromium": "chromium"}

# Containers often forbid Python to cache its bytecode. Each of the many processes that the tests
# start would then spend seconds on compiling the libraries again.
ENVIRONMENT = {"PYTHONDONTWRITEBYTECODE": "", "NO_MKDOCS_2_WARNING": "1"}


def run(*command, cwd=ROOT, log=None, env=None):
    """Print a command and run it. Raise CalledProcessError if it fails."""
    words = [str(word) for word in command]
    print("$", shlex.join(words), file=log, flush=True)
    env = os.environ | ENVIRONMENT | (env or {})
    subprocess.run(words, cwd=cwd, check=True, stdout=log, stderr=log, env=env)


def passes(step, *arguments, **options):
    """Call a step, and return whether all of its commands succeeded."""
    try:
        step(*arguments, **options)
    except subprocess.CalledProcessError:
        return False
    return True


def program(name, venv=VENV):
    return venv / "Scripts" / f"{name}.exe" if os.name == "nt" else venv / "bin" / name


def pip_install(*requirements, venv=VENV, log=None):
    python = program("python", venv)
    if not program("pip3", venv).exists():  # an environment that uv has made has no pip
        run(python, "-m", "ensurepip", log=log)
    # The newest release of a package may have no wheel for an older system, such as an Intel Mac.
    options = "--disable-pip-version-check", "-q", "--no-compile", "--prefer-binary"
    run(python, "-m", "pip", "install", *options, *requirements, log=log)


def install(*requirements, venv=VENV, log=None):
    """Install with uv, which is much faster than pip, or with pip if uv fails.

    uv does not read pip's settings, such as a mirror. It also cannot prefer wheels to source
    archives, so it is told to use only wheels.
    """
    options = "-q", "--only-binary=:all:", "--python", program("python", venv)
    if not passes(run, program("uv"), "pip", "install", *options, *requirements, log=log):
        pip_install(*requirements, venv=venv, log=log)


def is_installed(library_or_program):
    if ".so" not in library_or_program:
        return shutil.which(library_or_program) is not None
    try:
        ctypes.CDLL(library_or_program)
    except OSError:
        return False
    return True


def install_system_packages(packages):
    """On Linux, install the missing packages. If that is not possible, print the command for it."""
    if sys.platform != "linux":
        return
    missing = [name for name, proof in packages.items() if not is_installed(proof)]
    if not missing:
        return
    command = ["apt-get", "install", "-y", "--no-install-recommends", *missing]
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        sys.exit(
            "Some system packages are missing. On Debian or Ubuntu run this, then try again:\n"
            f"  sudo apt-get update && sudo {shlex.join(command)}"
        )
    run("apt-get", "update", "-qq")
    run("env", "DEBIAN_FRONTEND=noninteractive", *command, "-qq")


def install_browser():
    """Install Chromium for the test of the study's page, unless QUORUM_BROWSER names a browser."""
    if os.environ.get("QUORUM_BROWSER") or is_installed("chromium"):
        return
    if sys.platform == "linux":
        install_system_packages(BROWSER)
    else:
        print(
            "run.py cannot install Chromium on this system, so the test of the study's page will "
            "fail. Install Chromium or Chrome, and set QUORUM_BROWSER to the path of its program."
        )


def create_environment():
    """Create .venv with uv in it, unless it exists."""
    if not program("python").exists():
        run(sys.executable, "-m", "venv", VENV)
    if not program("uv").exists():
        pip_install("uv")


def install_project(extra):
    """Install the checkout in .venv. Do nothing if pyproject.toml and napari.yaml are unchanged."""
    stamp = VENV / f"installed-{extra}"
    sources = [(ROOT / name).read_bytes() for name in ("pyproject.toml", "napari.yaml")]
    wanted = hashlib.sha256(b"".join([bytes(ROOT), *sources])).hexdigest()
    if program("python").exists() and stamp.exists() and stamp.read_text() == wanted:
        return
    print("Installing into .venv. The first time, this can take a few minutes.", flush=True)
    create_environment()
    install("--editable", f".[{extra}]")
    stamp.write_text(wanted)


def build_wheel(folder, log=None):
    """Build the source archive and a wheel from it, check their metadata, and return the wheel."""
    run(program("pyproject-build"), "--no-isolation", "--outdir", folder, ROOT, log=log)
    run(program("twine"), "--no-color", "check", "--strict", *folder.iterdir(), log=log)
    (wheel,) = folder.glob("*.whl")
    return wheel


def check_install(source, log=None):
    """Install a built wheel or the last commit in a new environment, and use it from there."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        venv = folder / "venv"
        run(sys.executable, "-m", "venv", "--without-pip", venv, log=log)
        if source == "git":
            pip_install(f"git+{ROOT.as_uri()}", venv=venv, log=log)
        else:
            install(build_wheel(folder / "dist", log), venv=venv, log=log)
        script = shutil.copy(ROOT / "tests" / "use_installed.py", folder)
        run(program("python", venv), "-I", script, cwd=folder, log=log)


def build_manual(folder, log=None):
    """Build the manual as a site. A broken link fails the build."""
    run(program("python"), "-m", "mkdocs", "build", "--strict", "--site-dir", folder, log=log)


def run_tests(qt, arguments):
    """Run pytest on one Qt binding. A test that lacks Chromium or the BIDS validator fails."""
    pytest = program("pytest"), "-q", "--dist=worksteal", "--numprocesses=2"
    options = "--require-programs", "--freeze-imports"
    run(*pytest, *options, *arguments, env={"QT_API": qt, "PYTEST_QT_API": qt})


def demo(arguments):
    if os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        install_system_packages(QT_PACKAGES)
    install_project("all")
    run(program("napari-quorum"), "demo", *arguments, cwd=None)


def docs():
    install_project("docs")
    build_manual(ROOT / "site")
    print(f"Open {ROOT / 'site' / 'index.html'}")


def test(arguments):
    start = time.monotonic()
    install_system_packages(QT_PACKAGES | VIRTUAL_SCREEN)
    install_browser()
    install_project("dev")
    checks = {
        "lint": [program("ruff"), "check", "."],
        "format": [program("ruff"), "format", "--check", "."],
        "types": [program("mypy")],
        "imports": [program("lint-imports"), "--no-cache", "--no-logo"],
        "manifest": [program("npe2"), "validate", "--imports", "napari.yaml"],
    }
    suites = {"pyqt6": arguments}
    if not arguments:
        suites["pyside6"] = ["-m", "qt", "tests/viewer"]
    # The other checks run one after another beside the tests, which often leave a core idle.
    with (
        tempfile.TemporaryDirectory() as site,
        tempfile.TemporaryFile("w+", errors="replace") as log,
        ThreadPoolExecutor(1) as pool,
    ):
        others = {name: pool.submit(passes, run, *line, log=log) for name, line in checks.items()}
        others["manual"] = pool.submit(passes, build_manual, site, log)
        others["wheel"] = pool.submit(passes, check_install, "wheel", log)
        passed = {f"tests on {qt}": passes(run_tests, qt, suites[qt]) for qt in suites}
        passed |= {name: check.result() for name, check in others.items()}
        log.seek(0)
        print(log.read())
    for name, ok in passed.items():
        print(f"{name:18}{'passed' if ok else 'FAILED'}")
    print(f"in {time.monotonic() - start:.0f} s")
    sys.exit(0 if all(passed.values()) else 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser(
        "demo", add_help=False, help="segment a built-in brain; options go to napari-quorum demo"
    )
    commands.add_parser(
        "test", help="run every check; further arguments go to pytest, on PyQt6 alone"
    )
    commands.add_parser("docs", help="build the manual into site/")
    check = commands.add_parser("check-install", help=check_install.__doc__)
    check.add_argument("source", choices=["wheel", "git"])
    options, rest = parser.parse_known_args()
    if sys.version_info < (3, 11):  # noqa: UP036 (this file runs before any installer checks)
        sys.exit(f"This needs Python 3.11 or later, but it ran on {sys.version.split()[0]}.")
    try:
        if options.command in ("demo", "test"):
            {"demo": demo, "test": test}[options.command](rest)
        elif rest:
            parser.error(f"unrecognized arguments: {shlex.join(rest)}")
        elif options.command == "docs":
            docs()
        else:
            if options.source == "wheel":
                install_project("dev")  # which has the tools that build and check it
            check_install(options.source)
    except subprocess.CalledProcessError as error:
        sys.exit(f"Stopped, because this command failed: {shlex.join(error.cmd)}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()

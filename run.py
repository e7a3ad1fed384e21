"""Set the project up in .venv and run it. This needs nothing but Python 3.11 or later."""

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

# Debian's packages, each with the library or program that shows it to be there.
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


def run(*command, cwd=ROOT, log=None, env=None):
    """Show a command and run it; raise CalledProcessError if it fails."""
    words = [str(word) for word in command]
    print("$", shlex.join(words), file=log, flush=True)
    subprocess.run(words, cwd=cwd, check=True, stdout=log, stderr=log, env=os.environ | (env or {}))


def program(name, venv=VENV):
    return venv / "Scripts" / f"{name}.exe" if os.name == "nt" else venv / "bin" / name


def pip(*arguments, venv=VENV):
    return program("python", venv), "-m", "pip", "--disable-pip-version-check", "-q", *arguments


def is_installed(library_or_program):
    if ".so" not in library_or_program:
        return shutil.which(library_or_program) is not None
    try:
        ctypes.CDLL(library_or_program)
    except OSError:
        return False
    return True


def install_system_packages(packages):
    """On Linux, install those that are missing, or stop with the line that does."""
    if sys.platform != "linux":
        return
    missing = [name for name, proof in packages.items() if not is_installed(proof)]
    if not missing:
        return
    install = ["apt-get", "install", "-y", "--no-install-recommends", *missing]
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        sys.exit(
            "Some system packages are missing. On Debian or Ubuntu run this, then try again:\n"
            f"  sudo apt-get update && sudo {shlex.join(install)}"
        )
    run("apt-get", "update", "-qq")
    run("env", "DEBIAN_FRONTEND=noninteractive", *install, "-qq")


def install_project(extra):
    """Install the checkout in .venv, unless that was done for this pyproject.toml and manifest."""
    stamp = VENV / f"installed-{extra}"
    sources = [(ROOT / name).read_bytes() for name in ("pyproject.toml", "napari.yaml")]
    wanted = hashlib.sha256(b"".join([bytes(ROOT), *sources])).hexdigest()
    if program("python").exists() and stamp.exists() and stamp.read_text() == wanted:
        return
    print("Installing into .venv. The first time, this takes a few minutes.", flush=True)
    if not program("python").exists():
        run(sys.executable, "-m", "venv", VENV)
    if not program("pip3").exists():  # an environment made by another tool may lack it
        run(program("python"), "-m", "ensurepip")
    # The newest release of a package may have no wheel for an older system, such as an Intel Mac.
    run(*pip("install", "--no-compile", "--prefer-binary", "--editable", f".[{extra}]"))
    stamp.write_text(wanted)


def check_install(source, log=None):
    """Install a built wheel or the last commit in a new environment, and use it from there."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        venv = folder / "venv"
        run(sys.executable, "-m", "venv", venv, log=log)
        if source == "git":
            requirement = f"git+{ROOT.as_uri()}"
        else:
            run(*pip("wheel", "--no-deps", "--wheel-dir", folder, ROOT, venv=venv), log=log)
            (requirement,) = folder.glob("*.whl")
        run(*pip("install", "--no-compile", requirement, venv=venv), cwd=folder, log=log)
        script = shutil.copy(ROOT / "tests" / "use_installed.py", folder)
        run(program("python", venv), "-I", script, cwd=folder, log=log)


def passes(step, *arguments, **options):
    try:
        step(*arguments, **options)
    except subprocess.CalledProcessError:
        return False
    return True


def demo(arguments):
    if os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        install_system_packages(QT_PACKAGES)
    install_project("all")
    run(program("napari-quorum"), "demo", *arguments, cwd=None)


def test(arguments):
    start = time.monotonic()
    install_system_packages(QT_PACKAGES | VIRTUAL_SCREEN)
    checks = {
        "lint": [program("ruff"), "check", "."],
        "format": [program("ruff"), "format", "--check", "."],
        "types": [program("mypy")],
        "imports": [program("lint-imports"), "--no-cache", "--no-logo"],
        "manifest": [program("npe2"), "validate", "--imports", "napari.yaml"],
    }
    # Two processes that write one Numba cache can mix up its entries. Each has its own Xvfb too.
    caches = [VENV / f"numba-{worker}" for worker in range(2)]
    workers = [f"--tx=popen//env:NUMBA_CACHE_DIR={cache}" for cache in caches]
    suites = {"pyqt6": arguments} if arguments else {"pyqt6": [], "pyside6": ["tests/viewer"]}
    # The other checks take turns beside our install and tests, which often leave a core idle.
    with ThreadPoolExecutor(1) as pool, tempfile.TemporaryFile("w+", errors="replace") as log:
        others = {"wheel": pool.submit(passes, check_install, "wheel", log)}
        install_project("dev")
        others |= {name: pool.submit(passes, run, *line, log=log) for name, line in checks.items()}
        passed = {}
        for qt, chosen in suites.items():
            pytest = program("pytest"), "-q", "--dist=worksteal", *workers, *chosen
            passed[f"tests on {qt}"] = passes(run, *pytest, env={"QT_API": qt, "PYTEST_QT_API": qt})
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
    install = commands.add_parser("check-install", help=check_install.__doc__)
    install.add_argument("source", choices=["wheel", "git"])
    options, rest = parser.parse_known_args()
    if sys.version_info < (3, 11):  # noqa: UP036 (this file runs before any installer checks)
        sys.exit(f"This needs Python 3.11 or later, but it ran on {sys.version.split()[0]}.")
    try:
        if options.command == "check-install":
            check_install(parser.parse_args().source)
        else:
            {"demo": demo, "test": test}[options.command](rest)
    except subprocess.CalledProcessError as error:
        sys.exit(f"Stopped, as this failed: {shlex.join(error.cmd)}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()

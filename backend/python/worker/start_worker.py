"""Starts a worker: start_worker.py ADAPTER MODEL_FILE REPOSITORY [debug].

Descriptor 3 is the work channel and 4 the control channel, both from the server. Everything for
the server leaves on 5.
"""

import faulthandler
import importlib.machinery
import os
import signal
import sys


def compile_from_source(repository: str) -> None:
    """Ignores cached bytecode in the repository, which could hide an edit.

    Python trusts it while the source has the same size and the same time in whole seconds.
    """
    own = tuple(os.path.join(folder, "") for folder in (repository, os.path.realpath(repository)))
    loader = importlib.machinery.SourceFileLoader
    cached = loader.get_code

    def get_code(self: importlib.machinery.SourceFileLoader, fullname: str) -> object:
        if self.path.startswith(own) and "site-packages" not in self.path:
            return self.source_to_code(self.get_data(self.path), self.path)
        return cached(self, fullname)

    loader.get_code = get_code  # type: ignore


def keep_bytecode_out_of(repository: str) -> None:
    """Lets Python cache its libraries as usual, which makes the next start much faster."""
    if os.environ.get("PYTHONDONTWRITEBYTECODE"):
        return
    folders = repository, os.path.realpath(repository), os.path.dirname(__file__)
    protected = tuple(os.path.join(folder, "") for folder in folders)
    loader = importlib.machinery.SourceFileLoader
    write = loader.set_data

    def set_data(self: importlib.machinery.SourceFileLoader, path: str, data: bytes) -> None:
        if not os.path.abspath(path).startswith(protected):
            write(self, path, data)

    loader.set_data = lambda self, path, data, **_: set_data(self, path, data)  # type: ignore
    sys.dont_write_bytecode = False
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"  # For the model's own subprocesses.


def main() -> None:
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit(f"{sys.executable} is Python {sys.version.split()[0]}; 3.10 or later is needed")
    adapter, model_file, repository, *debug = sys.argv[1:]
    del sys.argv[1:]  # Some models parse the command line.
    if sys.platform == "linux":
        from nerite_worker import reaper

        reaper.fork_worker(sockets=(3, 4, 5))
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # The server sends it to see where a worker hangs.
    compile_from_source(repository)
    keep_bytecode_out_of(repository)

    from nerite_worker import failures

    if not debug:
        sys.breakpointhook = failures.skip_breakpoint
    try:
        module = importlib.import_module(f"nerite_worker.{adapter}_adapter")
    except ModuleNotFoundError as error:
        sys.exit(failures.summary(error))
    module.Adapter(model_file).serve()


if __name__ == "__main__":
    main()

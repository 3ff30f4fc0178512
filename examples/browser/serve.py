"""Put the images beside the built page, and serve it to this machine alone."""

import argparse
import shutil
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FILES = [f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
DEBIAN_DATA = Path("/usr/share/datasets/fashion-mnist")


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments: object) -> None:
        pass


def server_of(page: Path, data: Path = DEBIAN_DATA, port: int = 0) -> ThreadingHTTPServer:
    (page / "data").mkdir(exist_ok=True)
    for name in FILES:
        shutil.copyfile(data / name, page / "data" / name)
    return ThreadingHTTPServer(("127.0.0.1", port), partial(Handler, directory=str(page)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="examples/run browser", description=__doc__)
    parser.add_argument("page", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--data", type=Path, default=DEBIAN_DATA, metavar="DIR", help="of gzipped IDX files")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any that is free (default: %(default)s)")
    options = parser.parse_args()
    with server_of(options.page, options.data, options.port) as server:
        print(f"Open http://127.0.0.1:{server.server_port}/ and stop this with Ctrl-C.")
        print(f"Any web server can serve {options.page} as it is.", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        pass
    except (OSError, OverflowError) as error:
        sys.exit(f"error: {error}")

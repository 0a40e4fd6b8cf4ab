"""Lets type checkers see an editable install. All else is in setup.cfg.

setuptools joins our four folders into one package with an import hook, which no type checker runs. So the install also
puts a folder of links on the path. It is named as a package of stubs is, so Python never imports from it.
"""

import base64
import contextlib
import hashlib
import shutil
import zipfile
from pathlib import Path

from setuptools import setup
from setuptools.command.editable_wheel import editable_wheel

TOP = Path(__file__).resolve().parent


class EditableWheel(editable_wheel):
    def run(self):
        super().run()
        links = TOP / "build" / "editable" / "onnx_rewrite-stubs"
        shutil.rmtree(links, ignore_errors=True)
        links.mkdir(parents=True)
        with contextlib.suppress(OSError):  # Windows makes links only in its developer mode
            for source in (*(TOP / "rewrite").iterdir(), TOP / "patterns", TOP / "passes", TOP / "cli"):
                (links / source.name).symlink_to(source, source.is_dir())
            (links / "__init__.py").rename(links / "__init__.pyi")
        for wheel in Path(self.dist_dir).glob("onnx_rewrite-*.editable-*.whl"):
            add_file(wheel, "onnx_rewrite_types.pth", f"{links.parent}\n".encode())


def add_file(wheel, name, data):
    with zipfile.ZipFile(wheel) as archive:
        files = {each: archive.read(each) for each in archive.namelist()} | {name: data}
    [record] = (each for each in files if each.endswith(".dist-info/RECORD"))
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    files[record] += f"{name},sha256={digest},{len(data)}\n".encode()
    with zipfile.ZipFile(wheel, "w") as archive:
        for each, content in files.items():
            archive.writestr(each, content)


setup(cmdclass={"editable_wheel": EditableWheel})

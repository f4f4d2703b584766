"""Builds the C kernels and their bindings; the rest is declared in pyproject.toml.

Each ``trfkit/_native/NAME.pyx`` becomes one module, linked with ``src_c/NAME`` and ``src_c/core``.
A C file whose name ends in ``_simd.c`` is compiled once for each vector width.
"""

import os
import platform
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

C_FLAGS = ["-std=gnu11", "-O3", "-g1", "-fno-math-errno", "-fno-trapping-math", "-fno-wrapv"]
C_FLAGS += ["-ffp-contract=fast", "-fvisibility=hidden", "-pthread", "-Wall"]
WIDTHS: dict[str, list[str]] = {"baseline": []}
if platform.machine() in ("x86_64", "AMD64"):
    WIDTHS["avx2"] = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt"]
    WIDTHS["avx512"] = [*WIDTHS["avx2"], "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
    WIDTHS["avx512"] += ["-mprefer-vector-width=512"]


def files(name: str, pattern: str) -> list[str]:
    folders = {Path("src_c", name), Path("src_c", "core")}
    return sorted(str(path) for folder in folders for path in folder.glob(pattern))


class BuildKernels(build_ext):
    """Compiles the C that changed, and each vector kernel once for each width."""

    def build_extension(self, ext: Extension) -> None:
        name = ext.name.rpartition(".")[2]
        headers = files(name, "*.h")
        ext.extra_objects = [
            self.compile_kernel(source, headers, Path(self.build_temp, name, width), width)
            for source in files(name, "*.c")
            for width in (WIDTHS if source.endswith("_simd.c") else ["baseline"])
        ]
        ext.depends = [*headers, *ext.extra_objects]
        super().build_extension(ext)

    def compile_kernel(self, source: str, headers: list[str], folder: Path, width: str) -> str:
        [target] = self.compiler.object_filenames([source], output_dir=str(folder))
        changed = max(map(os.path.getmtime, [source, *headers]))
        if self.force or not os.path.exists(target) or os.path.getmtime(target) < changed:
            self.compiler.compile(
                [source],
                output_dir=str(folder),
                macros=[("TRF_WIDTH", width)],
                include_dirs=["src_c"],
                extra_postargs=[*C_FLAGS, "-Wextra", *WIDTHS[width]],
            )
        return target


checked = os.environ.get("TRFKIT_BOUNDS_CHECKS") == "1"
bindings = [
    Extension(
        f"trfkit._native.{path.stem}",
        [str(path)],
        include_dirs=["src_c"],
        libraries=["m"],
        extra_compile_args=["-O1", "-g0"],  # Bindings hold no loops, and this halves the build.
        extra_link_args=["-pthread"],
    )
    for path in sorted(Path("trfkit/_native").glob("*.pyx"))
]

setup(
    packages=[*find_packages(include=["trfkit*"]), "trfkit._data"],
    package_dir={"trfkit._data": "data"},
    package_data={"trfkit": ["py.typed"], "trfkit._native": ["*.pyi"], "trfkit._data": ["**/*"]},
    include_package_data=False,
    ext_modules=cythonize(
        bindings,
        build_dir="build/cython",
        compiler_directives={"language_level": 3, "boundscheck": checked, "wraparound": False},
    ),
    cmdclass={"build_ext": BuildKernels},
    options={"build_ext": {"parallel": os.cpu_count()}},
)

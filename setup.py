"""Builds the C kernels and their bindings; the rest is declared in pyproject.toml.

Each ``trfkit/_native/NAME.pyx`` becomes one module, linked with ``src_c/NAME`` and ``src_c/core``.
A C file whose name ends in ``_simd.c`` is compiled once for each vector width.
"""

import os
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup
from setuptools.command.build import build
from setuptools.command.build_ext import build_ext

# A build for the sanitizers checks the bindings' indices. It optimises less, because instrumented
# code takes several times as long to compile at the usual levels.
SANITIZED = os.environ.get("TRFKIT_SANITIZED") == "1"
C_FLAGS = ["-std=gnu11", "-O2" if SANITIZED else "-O3", "-g1", "-Wall", "-Wextra", "-pthread"]
C_FLAGS += ["-fno-math-errno", "-fno-trapping-math", "-fno-wrapv", "-ffp-contract=fast"]
C_FLAGS += ["-fvisibility=hidden"]
# Bindings leave the hot loops to the kernels, and a low level halves the build.
BINDING_FLAGS = ["-Og" if SANITIZED else "-O1", "-g0"]
# Cython's memory views are most of a small binding, so one module holds them for all.
SHARED = "trfkit._native._shared"
CORES = os.cpu_count()
WIDTHS: dict[str, list[str]] = {"baseline": []}
if sysconfig.get_platform().endswith("x86_64"):  # The target, when cross-compiling.
    WIDTHS["avx2"] = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt"]
    WIDTHS["avx512"] = [*WIDTHS["avx2"], "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
    WIDTHS["avx512"] += ["-mprefer-vector-width=512"]


def files(name: str, pattern: str) -> list[str]:
    folders = {Path("src_c", name), Path("src_c", "core")}
    return sorted(str(path) for folder in folders for path in folder.rglob(pattern))


def variants(name: str) -> list[tuple[str, str]]:
    """The C files of a module, with the widths that each is compiled for."""
    return [
        (source, width)
        for source in files(name, "*.c")
        for width in (WIDTHS if source.endswith("_simd.c") else ["baseline"])
    ]


class BuildKernels(build_ext):
    """Compiles the C that changed, on every core, before the bindings that link it."""

    def run(self) -> None:
        given = self.build_lib, self.build_temp
        if self.editable_mode:  # The given folders are temporary, so nothing would be reused.
            usual = build(self.distribution)
            usual.finalize_options()
            self.build_lib, self.build_temp = usual.build_platlib, usual.build_temp
        super().run()
        self.build_lib, self.build_temp = given

    def build_extensions(self) -> None:
        names = [ext.name.rpartition(".")[2] for ext in self.extensions]
        needed = sorted({variant for name in names for variant in variants(name)})
        with ThreadPoolExecutor(self.parallel) as pool:
            objects = {variant: pool.submit(self.compile_kernel, *variant) for variant in needed}
        for ext, name in zip(self.extensions, names, strict=True):
            ext.extra_objects = [objects[variant].result() for variant in variants(name)]
            ext.depends = [*files(name, "*.h"), *ext.extra_objects]
        super().build_extensions()

    def compile_kernel(self, source: str, width: str) -> str:
        folder = os.path.join(self.build_temp, width)
        [target] = self.compiler.object_filenames([source], output_dir=folder)
        changed = max(map(os.path.getmtime, [source, *files(Path(source).parts[1], "*.h")]))
        if self.force or not os.path.exists(target) or os.path.getmtime(target) < changed:
            self.compiler.compile(
                [source],
                output_dir=folder,
                macros=[("TRF_WIDTH", width)],
                include_dirs=["src_c"],
                extra_postargs=[*C_FLAGS, *WIDTHS[width]],
            )
        return target


def binding(name: str, source: str) -> Extension:
    return Extension(
        name,
        [source],
        include_dirs=["src_c"],
        libraries=["m"],
        extra_compile_args=BINDING_FLAGS,
        extra_link_args=["-pthread"],
    )


def bindings() -> list[Extension]:
    sources = sorted(Path("trfkit/_native").glob("*.pyx"))
    modules = [binding(f"trfkit._native.{path.stem}", str(path)) for path in sources]
    return cythonize(
        [*modules, Extension(SHARED, [], extra_compile_args=BINDING_FLAGS)],
        build_dir="build/cython",
        compiler_directives={"language_level": 3, "boundscheck": SANITIZED, "wraparound": False},
        shared_utility_qualified_name=SHARED,
        nthreads=CORES,
        quiet=True,
    )


if __name__ == "__main__":  # Cython's worker processes may import this file.
    setup(
        packages=[*find_packages(include=["trfkit*"]), "trfkit._bundled"],
        package_dir={"trfkit._bundled": "data"},
        package_data={
            "trfkit": ["py.typed"],
            "trfkit._native": ["*.pyi"],
            "trfkit._bundled": ["**/*"],
        },
        include_package_data=False,
        ext_modules=bindings(),
        cmdclass={"build_ext": BuildKernels},
        options={"build_ext": {"parallel": CORES}},
    )

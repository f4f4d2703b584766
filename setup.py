"""Builds the C kernels and their bindings; the rest is declared in pyproject.toml.

Each ``trfkit/_native/NAME.pyx`` becomes one module, linked with ``src_c/NAME`` and ``src_c/core``.
A C file whose name ends in ``_simd.c`` is compiled once for each vector width.

The kernels use the vector extensions of GCC and clang, which Microsoft's compiler lacks. So on
Windows pip fetches `ziglang`, a package that holds clang, a linker and the system's headers.
"""

import os
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup
from setuptools.command.build import build
from setuptools.command.build_ext import build_ext, new_compiler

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
PLATFORM = sysconfig.get_platform()  # The target, when cross-compiling.
AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mprefer-vector-width=512"]
WIDTHS: dict[str, list[str]] = {"baseline": []}
if PLATFORM.endswith(("x86_64", "amd64")):
    WIDTHS |= {"avx2": AVX2, "avx512": AVX512}
elif PLATFORM.endswith("universal2"):  # Each file is compiled for both of Apple's processors.
    for width, flags in ("avx2", AVX2), ("avx512", AVX512):
        WIDTHS[width] = [word for flag in flags for word in ("-Xarch_x86_64", flag)]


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
        if sys.platform == "win32":
            self.use_clang()
        names = [ext.name.rpartition(".")[2] for ext in self.extensions]
        needed = sorted({variant for name in names for variant in variants(name)})
        with ThreadPoolExecutor(self.parallel) as pool:
            objects = {variant: pool.submit(self.compile_kernel, *variant) for variant in needed}
        for ext, name in zip(self.extensions, names, strict=True):
            ext.extra_objects = [objects[variant].result() for variant in variants(name)]
            ext.depends = [*files(name, "*.h"), *ext.extra_objects]
        super().build_extensions()
        for unused in Path(self.build_lib).glob("trfkit/_native/*.lib"):  # Windows's linker's.
            unused.unlink()

    def use_clang(self) -> None:
        # Without a target, zig would use every instruction of the processor that it runs on.
        processor = {"win-amd64": "x86_64", "win-arm64": "aarch64"}[PLATFORM]
        zig = [sys.executable, "-m", "ziglang", "cc", "-target", f"{processor}-windows-gnu"]
        self.compiler = new_compiler(compiler="unix")
        self.compiler.set_include_dirs(self.include_dirs)
        self.compiler.set_library_dirs(self.library_dirs)
        self.compiler.set_executables(
            compiler_so=[*zig, "-DNDEBUG", "-DMS_WIN64", "-include", "src_c/core/windows_heap.h"],
            linker_so=[*zig, "-shared", "-O2", "-s"],
        )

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
        [*modules, Extension(SHARED, [], include_dirs=["src_c"], extra_compile_args=BINDING_FLAGS)],
        build_dir="build/cython",
        compiler_directives={"language_level": 3, "boundscheck": SANITIZED, "wraparound": False},
        shared_utility_qualified_name=SHARED,
        nthreads=CORES,
        quiet=True,
    )


if __name__ == "__main__":  # Cython's worker processes may import this file.
    if sys.maxsize < 2**32:
        sys.exit("trfkit needs a 64-bit Python")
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

"""Shell scripts that stand in for a ptxas which is slow, broken or merely different."""

import hashlib
import struct
from pathlib import Path

# The smallest whole ELF file for CUDA: a header, a null section, and the table of section names.
EMPTY_CUBIN = (
    struct.pack("<16sHHI3QI6H", b"\x7fELF\2\1\1", 2, 190, 1, 0, 0, 64, 0, 64, 56, 0, 64, 2, 1)
    + bytes(64)
    + struct.pack("<2I4Q2I2Q", 1, 3, 0, 0, 192, 11, 0, 0, 1, 0)
    + b"\0.shstrtab\0"
)
PRINT_EMPTY_CUBIN = "printf '" + "".join(f"\\{byte:o}" for byte in EMPTY_CUBIN) + "'"

# The input follows, so each input has a "cubin" of its own.
MAKE_CUBIN = f'{{ {PRINT_EMPTY_CUBIN}; cat ./*.ptx; }} > "$output"'

# Without this line, Kiln would not cache what a script makes.
SELF_CONTAINED = "# kiln-depends:"


def fake_ptxas(folder: Path, before: str = "", release: str = "13.0", name: str = "ptxas") -> Path:
    """Runs `before`, in which $here is `folder`, and then makes a cubin."""
    path = folder / name
    path.write_text(
        f"#!/bin/sh\n{SELF_CONTAINED}\n"
        f'[ "$1" = --version ] && echo "Cuda compilation tools, release {release}, V" && exit\n'
        f"here='{folder}'\n"
        'for word; do [ "$previous" = -o ] && output=$word; previous=$word; done\n'
        f"{before}\n{MAKE_CUBIN}\n"
    )
    path.chmod(0o755)
    return path


def identity(program: Path, *other_parts: Path) -> str:
    """What Kiln calls a toolchain."""
    hashes = [hashlib.sha256(part.read_bytes()).hexdigest() for part in (program, *other_parts)]
    return hashlib.sha256("".join(hashes).encode()).hexdigest() if other_parts else hashes[0]

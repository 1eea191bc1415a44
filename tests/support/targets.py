"""Names of targets."""


def exact_target(arch: str) -> str:
    """The target that the tileiras stand-in takes for a chip: its `a` form, where it has one."""
    number = arch.removeprefix("sm_")
    return f"{arch}a" if number.isdigit() and int(number) >= 90 else arch

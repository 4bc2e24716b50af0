from tests.support.unprivileged import CHECKOUT


def copy_example(runner, name, into="."):
    """Put an example's files in the runner's folder, as its user's own."""
    for path in (CHECKOUT / "examples" / name).iterdir():
        if path.is_file():
            runner.write(f"{into}/{path.name}", path.read_text())

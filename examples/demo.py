"""Runs the variant-calling example on this machine, in a temporary directory."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOOLS = ["bowtie2", "bowtie2-build", "samtools", "bcftools"]
READS = Path("/usr/share/doc/bowtie2/examples/reads/reads_1.fq.gz")


def choose_example() -> str:
    missing = [tool for tool in TOOLS if not shutil.which(tool)]
    if not READS.exists():
        missing.append(str(READS))
    if not missing:
        return "variant-calling"
    print(
        f"The variant-calling example cannot run here. It lacks: {', '.join(missing)}.\n"
        "On Debian or Ubuntu: apt-get install bowtie2 bowtie2-examples samtools bcftools\n"
        "Running examples/demo instead: a pipeline of the same shape that counts primes."
    )
    return "demo"


def main() -> int:
    example = choose_example()
    with tempfile.TemporaryDirectory(prefix="pilotage-demo-") as folder:
        shutil.copy(HERE / example / "pipeline.toml", folder)
        run = ["run", "pipeline.toml", "--site", "local"]
        for arguments in (run, ["status", ".pilotage/pipeline"], run):
            print("\n$ pilotage", *arguments, flush=True)
            if code := subprocess.call([sys.executable, "-m", "pilotage", *arguments], cwd=folder):
                return code
        print("\n$ cat summary.txt")
        print(Path(folder, "summary.txt").read_text(), end="")
    return 0


if __name__ == "__main__":
    sys.exit(main())

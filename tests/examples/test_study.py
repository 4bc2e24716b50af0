"""The tumour/normal study gives the calls that the tools give by hand, wherever it runs."""

import json
import shutil
import subprocess

import pytest

from tests.support.examples import copy_example
from tests.support.unprivileged import CHECKOUT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not all(map(shutil.which, ("bowtie2", "samtools", "bcftools"))),
        reason="the example needs bowtie2, samtools and bcftools",
    ),
]

BY_HAND = r"""
simulate() { awk -f "$1/simulate.awk" "${@:2}"; }
mkdir ref bam calls somatic
simulate "$1" > ref/genome.fa
samtools faidx ref/genome.fa
bowtie2-build --quiet ref/genome.fa index
for p in P1 P2; do
  for lane in normal.L1 tumour.L1 tumour.L2; do
    simulate "$1" -v patient=$p -v status=${lane%.*} -v lane=${lane#*.} > reads.fq
    bowtie2 --rg-id ${lane#*.} --rg SM:${lane%.*} -x index -U reads.fq |
      samtools sort -o $p.$lane.bam
  done
  for s in normal tumour; do
    samtools merge bam/$p.$s.bam $p.$s.L?.bam
    samtools index bam/$p.$s.bam
  done
  bcftools mpileup -a AD -q 20 -f ref/genome.fa bam/$p.normal.bam bam/$p.tumour.bam |
    bcftools call -mv -o calls/$p.vcf
  for n in 5 20; do
    bcftools view -i "FMT/AD[0:1] = 0 && FMT/AD[1:1] >= $n" -o somatic/$p.$n.vcf calls/$p.vcf
  done
done
"""

SHORT_STUDY = """
finally = 'mail -s "exit $PILOTAGE_STATUS" "$USER" < /dev/null'

[vars]
ref = "ref/genome.fa"
min_mapq = 20

[defaults]
retries = 1

[steps.align]
foreach = {csv = "samples.csv", name = "$sample.$lane"}
run = 'bowtie2 -x "$ref" -U "$fastq" | samtools sort -o "lanes/$sample.$lane.bam"'
inputs = ["$fastq", "$ref.*"]
outputs = ["lanes/$sample.$lane.bam"]
temporary = true

[steps.merge]
foreach = {step = "align", by = "sample"}
run = 'samtools merge "bam/$sample.bam" "${inputs[@]}"'
outputs = ["bam/$sample.bam"]

[steps.call]
foreach = {step = "merge", where = {status = "tumour"}, cross = {region = ["chr1", "chr2"]}}
init = "module load bcftools"
run = './call.sh "bam/$sample.bam" "$region" "$min_mapq" > "calls/$sample.$region.vcf"'
outputs = ["calls/$sample.$region.vcf"]
"""


def calls(folder):
    return {
        path.name: [line for line in path.read_text().splitlines() if not line.startswith("##")]
        for path in (folder / "somatic").iterdir()
    }


@pytest.fixture(scope="module")
def by_hand(tmp_path_factory):
    folder = tmp_path_factory.mktemp("by-hand")
    command = ["bash", "-euo", "pipefail", "-c", BY_HAND, "bash", CHECKOUT / "examples/study"]
    subprocess.run(command, cwd=folder, check=True)
    return calls(folder)


def run_study(runner, *options):
    runner.pilotage("run", "study.toml", *options, check=True, timeout=300)


def assert_gives_the_calls(runner, by_hand, *options):
    copy_example(runner, "study")
    run_study(runner, *options)
    assert calls(runner.folder) == by_hand
    planted = [
        [f"P{patient}.{least}", region, str(place + 10 * patient)]
        for patient in (1, 2)
        for least, places in ((5, (700, 1100)), (20, (700,)))
        for region in ("chr1", "chr2")
        for place in places
    ]
    summary = (runner.folder / "summary.tsv").read_text()
    assert [line.split("\t")[:3] for line in summary.splitlines()] == planted
    assert not list(runner.folder.glob("lanes/*"))


def attempts(runner):
    listed = runner.pilotage("report", ".pilotage/study", "--json", check=True)
    return {f"{j['step']}:{j['name'] or ''}": j["attempt"] for j in json.loads(listed.stdout)}


def test_a_new_lane_runs_its_samples_jobs_and_the_summary_and_no_others(local, by_hand):
    assert_gives_the_calls(local, by_hand)
    before = attempts(local)
    header, *rows = (local.folder / "samples.csv").read_text().splitlines()
    local.write("samples.csv", "\n".join([header, "P2,normal,L2,reads/new.fq", *reversed(rows)]))

    run_study(local)

    assert {job for job, count in attempts(local).items() if count != before.get(job)} == {
        "sequence:P2.normal.L2",
        "align:P2.normal.L1",  # Its temporary file is needed again.
        "align:P2.normal.L2",
        "merge:P2.normal",
        "call:P2.chr1",
        "call:P2.chr2",
        "somatic:P2.5",
        "somatic:P2.20",
        "summary:",
    }
    count = local.run("samtools", "view", "-c", "bam/P2.normal.bam", check=True)
    assert count.stdout == "1200\n"


def test_a_study_whose_last_step_declares_no_inputs_is_still_kept_up_to_date(local):
    copy_example(local, "study")
    prepare = """
        mkdir ref bin; awk -f simulate.awk > ref/genome.fa; samtools faidx ref/genome.fa
        bowtie2-build --quiet ref/genome.fa ref/genome.fa
        for n in 1 2 3; do awk -f simulate.awk -v patient=P1 -v lane=L$n > $n.fq; done
        echo 'echo "$2" > mailed' > bin/mail; echo true > bin/module
        echo 'samtools view -c -q "$3" "$1"; echo "$2"' > call.sh; chmod +x call.sh bin/*
    """
    local.run("bash", "-ec", prepare, check=True)
    local.environment |= {"PATH": f"{local.folder}/bin:{local.environment['PATH']}", "USER": "me"}
    local.write("study.toml", SHORT_STUDY)
    sheet = "sample,lane,status,fastq\nN,1,normal,1.fq\nT,1,tumour,2.fq\n"

    def counts(rows, *options):
        local.write("samples.csv", sheet + rows)
        run_study(local, *options)
        return {path.name: path.read_text().split()[0] for path in local.folder.glob("calls/*")}

    assert counts("") == {"T.chr1.vcf": "600", "T.chr2.vcf": "600"}
    assert (local.folder / "mailed").read_text() == "exit 0\n"
    assert counts("T,2,tumour,3.fq")["T.chr2.vcf"] == "1200"
    assert counts("T,2,tumour,3.fq", "--set", "min_mapq=99")["T.chr2.vcf"] == "0"
    assert counts("")["T.chr2.vcf"] == "600"


def test_the_study_on_slurm(slurm, by_hand):
    slurm.write("site.toml", 'provider = "slurm"\n[allocation]\ncores = 2\nmemory = "1GB"\nmax = 2')
    assert_gives_the_calls(slurm, by_hand, "--site", "site.toml")


def test_the_study_on_htcondor_with_nothing_shared(htcondor, by_hand):
    allocation = 'cores = 2\nmemory = "1GB"\nmax = 2\npoll = "2s"'
    htcondor.write("site.toml", f'provider = "htcondor"\n[allocation]\n{allocation}')
    assert_gives_the_calls(htcondor, by_hand, "--site", "site.toml")

# Makes up the study's data, the same on every machine.
#
#   awk -f simulate.awk                                                prints the genome
#   awk -f simulate.awk -v patient=P1 -v status=tumour -v lane=L1      prints one lane's reads
#
# On each chromosome, patient number n inherits a variant at 300 + 10n. The tumour also has one at
# 700 + 10n in most of its reads, and one at 1100 + 10n in a third of them.

function random(below) {
    state = state * 16807 % 2147483647
    return state % below
}

function mutate(read, start, place,    at, base) {
    at = place + 10 * number - start + 1
    if (at < 1 || at > length(read)) return read
    base = substr("CGTA", index("ACGT", substr(read, at, 1)), 1)
    return substr(read, 1, at - 1) base substr(read, at + 1)
}

BEGIN {
    state = 1
    for (c = 1; c <= 2; c++) {
        for (i = 0; i < 1500; i++) genome[c] = genome[c] substr("ACGT", random(4) + 1, 1)
        if (patient == "") print ">chr" c "\n" genome[c]
    }
    if (patient == "") exit

    number = substr(patient, 2)
    state = 1000 * number + 100 * (status == "tumour") + substr(lane, 2)
    quality = sprintf("%100s", "")
    gsub(/ /, "I", quality)
    for (i = 0; i < 600; i++) {
        start = random(1400) + 1
        read = mutate(substr(genome[i % 2 + 1], start, 100), start, 300)
        if (status == "tumour" && random(10) < 8) read = mutate(read, start, 700)
        if (status == "tumour" && random(3) < 1) read = mutate(read, start, 1100)
        print "@" lane "." i "\n" read "\n+\n" quality
    }
}

# What the generated commands share. The oracle's orders may hold a job, or make it fail.

note() { echo "$1 $job" >> "../control/log.$HOSTNAME"; }

pause() { # early or late
    read -r step at broken once < ../control/orders
    [[ $at == "$1" && ($step == any || $step == "${job%%:*}") ]] || return 0
    note held
    while read -r _ at _ < ../control/orders; [[ $at != never ]]; do sleep 0.01; done
}

begin() { # JOB
    job=$1 taken=
    note began
    pause early
}

take() { # FILE...; what follows a # makes no difference to the result
    local file line
    for file; do
        [[ ! -d $file ]] || file+=/part.txt
        [[ -e $file ]] || { echo "$file is missing" >&2; return 1; }
        read -r line < "$file" || true
        taken+=" $file=${line%%#*}"
    done
}

put() { # LABEL FILE...; it appends, so that what an earlier attempt left would show
    local file
    for file in "${@:2}"; do
        [[ -d ${file%/*} ]] || mkdir -p "${file%/*}"
        printf '<' >> "$file"
    done
    pause late
    if [[ $broken == "$job" ]] && { [[ $once == - ]] || mkdir "../control/$once"; }; then
        note failed
        return 1
    fi
    for file in "${@:2}"; do echo "$1$taken>" >> "$file"; done
}

"""Unpacks a packed environment (conda-pack, venv-pack) on a node, and activates it."""

from shlex import quote

from pilotage.site import Site

SHIPPED = "environment.packed"  # The archive's name where it travels with the worker.

# conda-unpack writes the folder's path into files, so an environment cannot be moved once it is
# unpacked. It is published by a symbolic link instead, which one racer alone can make. The lock
# only saves the others the work.
_ACTIVATE = """\
pilotage_unpack() (
    archive=$1 link=$2
    exec 9>"$link-lock"
    # Under the lock, any unpublished copy was left by an allocation that was killed.
    if flock 9 2>/dev/null && [[ ! -d $link/bin ]]; then rm -rf -- "$link" "$link".*; fi
    [[ -d $link/bin ]] && exit
    copy=$(mktemp -d "$link.XXXXXX") && cd -- "$copy" || exit
    trap '[[ $(readlink -- "$link") == "$copy"* ]] || rm -rf -- "$copy"' EXIT
    if [[ $(head -c 2 -- "$archive" | tr -d '\\0') == PK ]]
    then unzip -q "$archive"
    else tar --no-same-owner -xf "$archive"
    fi || exit
    inside=(*)
    [[ -d bin || ${#inside[@]} != 1 ]] || cd -- "./$inside"
    [[ -d bin ]] || { echo "pilotage: the archive has no bin folder" >&2; exit 1; }
    [[ ! -e bin/conda-unpack ]] || PATH=$PWD/bin:$PATH bin/conda-unpack || exit
    ln -sn -- "$PWD" "$link" 2>/dev/null || [[ -d $link/bin ]]
)
[[ -f $pilotage_archive && -r $pilotage_archive ]] ||
    pilotage_fail "worker.environment cannot be read at $pilotage_archive. Correct its path."
pilotage_digest=$(sha256sum <"$pilotage_archive" | head -c 16)
pilotage_place() {
    pilotage_cache=$1/pilotage-environments-$UID
    pilotage_environment=$pilotage_cache/$pilotage_digest
    mkdir -p -m 700 -- "$pilotage_cache" && [[ -O $pilotage_cache && ! -L $pilotage_cache ]]
}
# HTCondor's TMPDIR ends with the job. /var/tmp may outlive it, but is safe only if the job runs
# as its owner: under a slot's account, other people's jobs could put programs there.
pilotage_unpack_lastingly() {
    local scratch=${_CONDOR_SCRATCH_DIR-} tmp=${TMPDIR:-/tmp}
    [[ $scratch && ($tmp/ == "$scratch"/* || $tmp -ef $scratch/tmp) ]] &&
        grep -qsxF "Owner = \\"$(id -un 2>/dev/null)\\"" "${_CONDOR_JOB_AD-}" &&
        pilotage_place /var/tmp 2>/dev/null &&
        pilotage_unpack "$pilotage_archive" "$pilotage_environment" 2>/dev/null &&
        [[ -x $pilotage_environment/bin/python ]]
}
if ! pilotage_unpack_lastingly; then
    pilotage_place "${TMPDIR:-/tmp}" ||
        pilotage_fail "$pilotage_cache is not a folder of yours. Set TMPDIR in worker.init."
    pilotage_unpack "$pilotage_archive" "$pilotage_environment" ||
        pilotage_fail "worker.environment could not be unpacked in $pilotage_cache." \\
            "Pack it with conda-pack or venv-pack, and see that there is room."
fi
pilotage_environment=$(readlink -- "$pilotage_environment")
[[ ! -e $pilotage_environment/bin/activate ]] || source "$pilotage_environment/bin/activate"
export PATH=$pilotage_environment/bin:$PATH"""


def activate(site: Site, *, shipped: bool) -> list[str]:
    """Lines of the launcher's script. They leave the environment's folder first on PATH."""
    path = site.worker.environment
    if not path:
        return []
    place = f'"$pilotage_folder/{SHIPPED}"' if shipped else quote(path)
    return [f"pilotage_archive={place}", _ACTIVATE]

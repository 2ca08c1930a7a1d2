# shellcheck shell=bash
# Runs on a node, at the start of each job's script. It needs only Bash and the core utilities.

export MESHD_TASK=$PWD/task
root=$PWD/root
# The root is put into commands unquoted. This shell stays in its folder, so /proc has a plain name for that.
[[ $root != *[^[:alnum:]/._-]* ]] || root=/proc/$$/cwd/root

fail() {
    echo "On the node $HOSTNAME, $2" >>"$MESHD_TASK/failure"
    exit "$1"
}

# Takes the version that is needed, or nothing. With the status 127, the mesh tries another node.
find_python() {
    for MESHD_PYTHON in python python3 "python$1"; do
        if "$MESHD_PYTHON" -c 'import sys; v = sys.version_info; sys.exit(v < (3, 7) or sys.argv[1] not in ("", "%d.%d" % v[:2]))' "$1" 2>/dev/null; then
            export MESHD_PYTHON
            return
        fi
    done
    fail 127 "there is no Python ${1:-3} for this rule. Install it there, or send one with --meshd-requirements FILE."
}

use_threads() {
    export {OMP,GOTO,OPENBLAS,MKL,NUMEXPR}_NUM_THREADS="$1" VECLIB_MAXIMUM_THREADS="$1"
}

# Takes the rule's name, and a command.
check() {
    "${@:2}" || fail $? "the command of $1 exited with status $?."
}

# Waits for that many of the steps in the background. The first to fail ends the job, and with it the others.
await() {
    for ((left = $1; left > 0; left--)); do
        wait -n || exit
    done
}

await_service() {
    until [[ -e $1 ]]; do
        [[ ! -e $MESHD_TASK/failure ]] || exit 1
        sleep 0.1
    done
}

# A link would lead nowhere once the task's folder is gone.
copy_links() {
    local copy=$TMPDIR/copy.$BASHPID
    shopt -s globstar dotglob
    for output; do
        for path in "$output" "$output"/**; do
            [[ -L $path && -e $path ]] || continue
            { cp -RLp -- "$path" "$copy" && rm -- "$path" && mv -- "$copy" "$path"; } ||
                fail 1 "the link ${path#"$root"} cannot be replaced by a copy."
        done
    done
}

# Adds the memory of a process and its descendants to the caller's sums, in KiB.
add_memory() {
    local key size children child list
    while read -r key size _; do
        case $key in
        Rss:) ((rss += size)) ;;
        VmSize:) ((vms += size)) ;;
        Private_Clean: | Private_Dirty:) ((uss += size)) ;;
        Pss:) ((pss += size)) ;;
        esac
    done < <(cat "/proc/$1/smaps_rollup" "/proc/$1/status")
    for list in "/proc/$1"/task/*/children; do
        read -ra children <"$list"
        for child in "${children[@]}"; do add_memory "$child"; done
    done
}

# Takes a file for the measurements, and a command. `_benchmark.py` reads them.
measure() {
    local TIMEFORMAT='time %R %U %S' step command status
    (
        { time "${@:2}" 2>&3 3>&-; } 3>&2 2>>"$1"
        status=$? step=$BASHPID
        cat "/proc/$step/io" >>"$1" 2>/dev/null
        exit $status
    ) &
    command=$!
    while [[ -e /proc/$command ]]; do
        rss=0 vms=0 uss=0 pss=0
        add_memory $command
        echo "memory $rss $vms $uss $pss"
        sleep 0.5
    done >>"$1" 2>/dev/null &
    wait $command
}

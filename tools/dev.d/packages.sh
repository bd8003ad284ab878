# shellcheck shell=bash disable=SC2154  # tools/dev sets the variables
# What each job needs, by Debian's and Ubuntu's names, and how it gets installed.

packages_for() {
    case $1 in
    build)
        echo g++ meson ninja-build pkg-config libfmt-dev libcli11-dev nlohmann-json3-dev libibverbs-dev \
            libhwloc-dev libopenmpi-dev openmpi-bin
        ;;
    test-build) echo doctest-dev cmake ccache ;;
    test) echo make binutils gfortran mpich libmpich-dev iproute2 nftables iperf3 tmux ;;
    softroce) echo qemu-system-x86 busybox-static cpio kmod iproute2 ibverbs-providers ibverbs-utils perftest ;;
    slurm) echo slurm-wlm munge ;;
    mpi-programs) echo hpcc lammps lammps-examples python3-venv ;;
    lint) echo git python3-venv libgloo-dev ;;
    bench) echo python3-venv libgloo-dev libhiredis-dev ;;
    torch) echo python3-venv python3-dev binutils ;;
    fuzz) echo clang libclang-rt-dev ;;
    *) die "no packages are listed for $1" ;;
    esac
}

is_installed() { [ "$(dpkg-query --show --showformat '${db:Status-Status}\n' "$1" 2>/dev/null | sort -u)" = installed ]; }

# require JOB...: installs what the jobs lack. Where it cannot, it lists the packages and goes on,
# since they may be there under other names; the build then says what is really missing.
require() {
    local job package wanted=() missing=() as_root=()
    for job in "$@"; do read -ra wanted <<<"${wanted[*]} $(packages_for "$job")"; done
    if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
        say "This system has no apt, so nothing is installed. It needs its own versions of: ${wanted[*]}"
        return
    fi
    for package in "${wanted[@]}"; do
        is_installed "$package" || [[ " ${missing[*]} " == *" $package "* ]] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0

    if [ "$(id -u)" -ne 0 ]; then
        as_root=(sudo)
        say "Missing, to be installed through sudo: ${missing[*]}"
        if ! command -v sudo >/dev/null || ! { sudo -n true 2>/dev/null || { [ -t 0 ] && sudo -v; }; }; then
            say "Cannot become root, so going on without them. Ask for: apt-get install ${missing[*]}"
            return
        fi
    fi
    say "Installing: ${missing[*]}"
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    "${apt[@]}" update || say "Some package lists could not be updated; trying those at hand."
    quietly "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" || die "cannot install: ${missing[*]}"
}

# Puts promtool on the path. Its package is unpacked and not installed, which would start a Prometheus server.
use_promtool() {
    local folder=$cache/promtool package=prometheus
    ! command -v promtool >/dev/null && command -v apt-get >/dev/null || return 0
    if [ ! -x "$folder/promtool" ]; then
        ! apt-cache show promtool 2>/dev/null | grep -q '^Filename:' || package=promtool # from Debian 13 on
        mkdir -p "$folder"
        (cd "$scratch" && quietly apt-get download "$package" &&
            dpkg-deb --fsys-tarfile "$package"_*.deb | tar -x -C "$folder" --strip-components 3 ./usr/bin/promtool) ||
            say "Cannot get promtool from the package $package, so comm-top's metrics are not shown to it."
    fi
    PATH=$PATH:$folder
}

# python_environment FILE [BASE]: prints the folder of a virtual environment with the packages that FILE lists, and those
# of the environment BASE. It is named after both, so that checkouts with different lists do not disturb each other.
python_environment() {
    local folder python=/usr/bin/python3
    folder=$cache/$(basename "$1" .txt)-$(printf %s "${2:-}" | cat "$1" - | sha256sum | cut -c1-12)
    "$python" -c 'import ensurepip' 2>/dev/null || python=python3
    mkdir -p "$cache"
    (
        flock 9
        [ ! -e "$folder/complete" ] || exit 0
        say "Installing in $folder: $(grep -v '^#' "$1" | xargs)"
        quietly "$python" -m venv --clear "$folder" || exit
        [ -z "${2:-}" ] || echo "$2"/lib/*/site-packages >"$(echo "$folder"/lib/*/site-packages)/base.pth"
        quietly "$folder/bin/pip" install --requirement "$1" && touch "$folder/complete"
    ) 9>"$folder.lock" || die "cannot install the packages of $1"
    echo "$folder"
}

# Puts an environment with PyTorch, and the tools that build against it, first on the path.
use_torch() {
    local environment
    require build torch
    environment=$(python_environment "$root/tools/dev.d/torch.txt") || exit
    PATH=$environment/bin:$PATH
}

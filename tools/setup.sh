# shellcheck shell=bash
# Installation helpers for scripts to source. All that they fetch goes to $cache.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/blockyard
tools=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

# Prints the name of the user's conda client, if there is one.
conda_client() {
  local client
  for client in micromamba mamba conda; do
    have "$client" && echo "$client" && return
  done
  return 1
}

# conda_install PREFIX PACKAGE...: fetches from conda-forge, with the user's
# client and its settings if there is one, and otherwise with one from PyPI.
conda_install() {
  local prefix=$1 client
  shift
  echo "Fetching $* from conda-forge into $prefix" >&2
  if client=$(conda_client); then
    # Without these, a client leaves its downloads and a note of the prefix in $HOME.
    CONDA_PKGS_DIRS=$cache/packages CONDA_REGISTER_ENVS=false MAMBA_REGISTER_ENVS=false \
      "$client" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
    return
  fi
  python3 -m pip --version &>/dev/null ||
    die "fetching needs pip for python3 (the system's package python3-pip), or micromamba, mamba or conda"
  client=$cache/rattler-$(python3 -c 'import sys; print(sys.implementation.cache_tag)')
  install_once "$client" pip_install "$client" 'py-rattler>=0.9,<0.31' &&
    PYTHONPATH=$client python3 "$tools/conda_install.py" "$cache/rattler-packages" "$prefix" "$@" >&2
}

# pip_install FOLDER ARGUMENT...
pip_install() {
  python3 -m pip install --quiet --disable-pip-version-check --no-cache-dir --no-compile --target "$@" >&2
}

# install_once FOLDER COMMAND...: runs COMMAND to fill FOLDER, unless an earlier
# run finished. Safe against interruption and concurrent callers.
install_once() {
  local folder=$1
  shift
  [[ -e $folder/.complete ]] && return
  mkdir -p "$cache"
  (
    flock 9
    [[ -e $folder/.complete ]] && exit
    rm -rf "$folder"
    "$@" && touch "$folder/.complete"
  ) 9>"$folder.lock"
}

# conda_prefix NAME PACKAGE...: prints a folder that holds those packages.
conda_prefix() {
  local prefix
  prefix=$cache/$1-$(sha256sum <<<"${*:2}" | head -c 8)
  install_once "$prefix" conda_install "$prefix" "${@:2}" || die "cannot fetch ${*:2} from conda-forge"
  echo "$prefix"
}

# Has builds use the compiler whose programs run on older systems too.
use_portable_compiler() {
  local prefix
  prefix=$("$tools/../third_party/fetch" compiler) || exit
  # It cannot see the system's headers, so pkg-config must not offer the system's libraries.
  export CC=$prefix/bin/gcc CXX=$prefix/bin/g++ PATH=$prefix/bin:$PATH PKG_CONFIG_LIBDIR=/nonexistent
}

# Installs Debian packages. Only for a caller that was asked to: see offer_packages.
install_packages() {
  (($#)) || return 0
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  have apt-get || die "install your system's equivalents of these Debian packages: $*"
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  echo "Installing $*" >&2
  # One unreachable source fails the update, though the others may be enough.
  "${apt[@]}" update >&2 || true
  "${apt[@]}" install -y --no-install-recommends "$@" >/dev/null || die "cannot install: $*"
}

# Installs Debian packages if the user agrees at a terminal, and otherwise names them.
offer_packages() {
  local answer=
  if [[ -t 0 ]] && have apt-get; then
    read -rp "Install $* on this system, with apt-get as root? [y/N] " answer
  fi
  [[ $answer == [yY]* ]] || die "install the system package $*, or put micromamba, mamba or conda on PATH"
  install_packages "$@"
}

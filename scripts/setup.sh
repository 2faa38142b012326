# Set-up that the other scripts share. It writes only to .venv and .tools, unless it needs apt.
# Each step does nothing once it has succeeded.

cd "$(dirname "${BASH_SOURCE[0]}")/.."
VENV=.venv CONDA_TOOLS=$PWD/.tools/conda

say() { echo "vkasync: $*" >&2; }
fail() { say "$*"; exit 1; }

apt_install() {
    local package missing=() as_root=()
    command -v apt-get >/dev/null || fail "needs $*, and there is no apt to install that with"
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID)); then
        command -v sudo >/dev/null || fail "needs root or sudo to run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    say "installing from apt: ${missing[*]}"
    "${as_root[@]}" apt-get update -qq >&2 || say "apt-get update failed; trying the package lists as they are"
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

find_python() {
    local python
    if [[ -z ${PYTHON:-} ]] && ! command -v python3 >/dev/null; then
        apt_install python3
    fi
    for python in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$python"
            return
        fi
    done
    fail "needs Python 3.11 or later, and found $("${PYTHON:-python3}" --version 2>&1)." \
        "Install a newer one, and name it in PYTHON if it is not on the PATH."
}

# install_package TARGET [REQUIREMENT ...]: makes $VENV, installs "." or ".[dev]" in it, and puts it on the PATH.
install_package() {
    local python stamp=$VENV/installed-${1//[^a-z]/}
    if ! "$VENV/bin/python" -c 'import pip' 2>/dev/null; then
        python=$(find_python)
        if ! "$python" -c 'import ensurepip, venv' 2>/dev/null; then
            apt_install "$("$python" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')"
        fi
        say "creating $VENV"
        "$python" -m venv --clear "$VENV"
    fi
    if ! cmp -s pyproject.toml "$stamp"; then
        say "installing the package into $VENV"
        "$VENV/bin/python" -m pip install --quiet --disable-pip-version-check --editable "$@"
        tee "$stamp" "$VENV/installed-" <pyproject.toml >/dev/null # any install includes the bare package
    fi
    export PATH=$PWD/$VENV/bin:$PATH
}

# conda_create PREFIX PACKAGE ...: fails if there is no conda tool, or it cannot get the packages.
conda_create() {
    local conda prefix=$1
    shift
    [[ -e $prefix/complete ]] && return
    conda=$(type -P micromamba mamba conda | head -n 1) || true
    [[ -n $conda ]] || return 1
    say "installing from conda-forge into .tools with ${conda##*/}: $*"
    rm -rf "$prefix"
    "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2 || return 1
    touch "$prefix/complete"
}

# install_on_python oldest|newest: as install_package, with the oldest or the newest Python and NumPy that it supports.
install_on_python() {
    local python=python numpy=numpy
    [[ $1 == newest ]] || python=python=3.11 numpy='numpy==1.26.*'
    VENV=.tools/python-$1
    conda_create "$PWD/$VENV" "$python" pip || fail "needs micromamba, mamba or conda to get the $1 Python"
    install_package . "$numpy" pytest pytest-xdist
}

# Makes the loader, SPIRV-Tools, glslang and the validation layer usable, and sets CPU_DRIVER to a manifest.
install_vulkan() {
    if conda_create "$CONDA_TOOLS" mesa-lavapipe libvulkan-loader spirv-tools glslang vulkan-validation-layers; then
        say "using the Vulkan tools from conda-forge"
        export PATH=$CONDA_TOOLS/bin:$PATH
        export LD_LIBRARY_PATH=$CONDA_TOOLS/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
        export VK_LAYER_PATH=$CONDA_TOOLS/share/vulkan/explicit_layer.d
        CPU_DRIVER=$(manifest_in "$CONDA_TOOLS" lvp)
    else
        apt_install libvulkan1 spirv-tools glslang-tools vulkan-validationlayers mesa-vulkan-drivers
        say "using the Vulkan tools from apt"
        CPU_DRIVER=$(manifest_in /usr lvp)
    fi
}

# manifest_in PREFIX DRIVER: the manifest of one of Mesa's drivers; lavapipe is "lvp".
manifest_in() {
    local manifest
    for manifest in "$1/share/vulkan/icd.d/$2"_icd{".$(uname -m)",}.json; do
        if [[ -e $manifest ]]; then
            echo "$manifest"
            return
        fi
    done
    fail "found no $2 driver under $1"
}

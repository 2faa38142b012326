# Set-up that the other scripts share. It writes only to .venv and .tools, unless it needs apt.
# Each step does nothing once it has succeeded.

cd "$(dirname "${BASH_SOURCE[0]}")/.."
CONDA_TOOLS=$PWD/.tools/conda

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

# install_package TARGET: makes .venv, installs "." or ".[dev]" in it, and puts it on the PATH.
install_package() {
    local python stamp=.venv/installed-${1//[^a-z]/}
    if ! .venv/bin/python -c 'import pip' 2>/dev/null; then
        python=$(find_python)
        if ! "$python" -c 'import ensurepip, venv' 2>/dev/null; then
            apt_install "$("$python" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')"
        fi
        say "creating .venv"
        "$python" -m venv --clear .venv
    fi
    if ! cmp -s pyproject.toml "$stamp"; then
        say "installing the package into .venv"
        .venv/bin/python -m pip install --quiet --disable-pip-version-check --editable "$1"
        cp pyproject.toml "$stamp"
    fi
    export PATH=$PWD/.venv/bin:$PATH
}

# Fails, leaving the job to apt, if there is no conda tool or it cannot get the packages.
install_from_conda() {
    local conda
    [[ -e $CONDA_TOOLS/complete ]] && return
    conda=$(type -P micromamba mamba conda | head -n 1) || true
    [[ -n $conda ]] || return 1
    say "installing the Vulkan tools from conda-forge into .tools with ${conda##*/}"
    rm -rf "$CONDA_TOOLS"
    if ! "$conda" create --yes --quiet --prefix "$CONDA_TOOLS" --override-channels --channel conda-forge \
        mesa-lavapipe libvulkan-loader spirv-tools glslang vulkan-validation-layers >&2; then
        say "conda-forge failed; trying apt"
        return 1
    fi
    touch "$CONDA_TOOLS/complete"
}

# Makes the loader, SPIRV-Tools, glslang and the validation layer usable, and sets CPU_DRIVER to a manifest.
install_vulkan() {
    if install_from_conda; then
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

#!/usr/bin/env bash
# Run Python for 64-bit ARM under emulation, with this checkout and what its tests need:
#
#   scripts/on_aarch64.sh -m pytest tests/backends/native
#
# It needs Debian and uv. Debian's arm64 Python, qemu and the aarch64 wheels are unpacked once into
# $OPWEAVE_AARCH64_DIR, and nothing is installed on the host. QEMU_CPU chooses the processor.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
folder=$(realpath -m "${OPWEAVE_AARCH64_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/opweave-aarch64}")

# download ARCHITECTURE PACKAGE...: with apt's state in our folder, so the host's is untouched.
download() {
    local state=$folder/apt-$1
    mkdir -p "$state/lists/partial" "$state/archives/partial"
    touch "$state/status"
    local apt=(apt-get -qq -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o "Dir::State=$state"
        -o "Dir::State::status=$state/status" -o "Dir::Cache=$state" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends "${@:2}"
}

set_up() {
    local host version
    host=$(dpkg --print-architecture)
    download "$host" qemu-user-static
    dpkg-deb --fsys-tarfile "$folder/apt-$host"/archives/qemu-user-static_*.deb |
        tar --extract --directory "$folder" ./usr/bin/qemu-aarch64-static
    download arm64 python3 libstdc++6
    for package in "$folder"/apt-arm64/archives/*.deb; do
        dpkg-deb --extract "$package" "$folder/root"
    done
    rm -r "$folder"/apt-*

    version=$(readlink "$folder/root/usr/bin/python3")
    uv pip install --quiet --target "$folder/wheels" --python-version "${version#python}" \
        --python-platform aarch64-manylinux_2_34 --only-binary :all: \
        --requirements "$checkout/pyproject.toml" --extra native scipy pytest pytest-timeout

    # Bytecode does not depend on the processor, and emulation would write it far more slowly.
    if type -P "$version" >/dev/null; then
        "$version" -m compileall -qq -x '/tests?/|/networkx/|/pygments/lexers/|/rich/|/scipy/' \
            "$folder/wheels" "$folder/root/usr/lib/$version" || true
    fi

    # Python takes this script for its own executable, so that its subprocesses are emulated too.
    cat >"$folder/python" <<'END'
#!/bin/sh
folder=$(dirname "$0")
export PYTHONHOME="$folder/root/usr" PYTHONPATH="$folder/wheels:$folder/source"
export QEMU_CPU="${QEMU_CPU:-neoverse-n1}"
exec "$folder/usr/bin/qemu-aarch64-static" -L "$folder/root" -0 "$0" "$folder/root/usr/bin/python3" "$@"
END
    chmod +x "$folder/python"
}

[[ -x $folder/python ]] || set_up
mkdir -p "$folder/source"
ln -sfn "$checkout" "$folder/source/opweave"
exec "$folder/python" -P "$@"

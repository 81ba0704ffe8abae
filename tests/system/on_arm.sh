#!/usr/bin/env bash
# Checks that every dependency has an aarch64 wheel, then offloads from an emulated 64-bit ARM device.
# It needs Debian, for its ARM C library, and micromamba, for an ARM Python.
set -euo pipefail
cd "$(dirname "$0")/../.."
bash .ci/install qemu-user-static
work=$(mktemp -d)
started=()
trap 'kill "${started[@]}" 2>/dev/null || true; rm -rf "$work"' EXIT

python -m build --wheel --outdir "$work" . >/dev/null
platforms=(--platform manylinux2014_aarch64 --platform manylinux_2_28_aarch64 --platform manylinux_2_34_aarch64)
pip install --quiet -c constraints.txt --only-binary :all: "${platforms[@]}" \
  --target "$work/packages" "$(echo "$work"/*.whl)[lab]"
echo "Every dependency has an aarch64 wheel."

mkdir -p "$work"/apt/{lists/partial,archives/partial} "$work/root"
touch "$work/apt/status"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=1
  -o Dir::State="$work/apt" -o Dir::State::status="$work/apt/status" -o Dir::Cache="$work/apt")
"${apt[@]}" update
"${apt[@]}" install -y --download-only --no-install-recommends libc6
for package in "$work"/apt/archives/*.deb; do dpkg -x "$package" "$work/root"; done
micromamba create --quiet --yes --override-channels -c conda-forge --platform linux-aarch64 -p "$work/python" "python=$(cat .python-version)"
arm=(env PYTHONPATH="$work/packages" qemu-aarch64-static -L "$work/root" "$work/python/bin/python")

cd "$work"
port=$(python -c 'from hushmatch.broker.embedded import free_port; print(free_port())')
hushmatch init site --broker "mqtts://127.0.0.1:$port" >/dev/null
hushmatch enroll site supplier acme --handler checksum=sha256sum >/dev/null
hushmatch enroll site device pi --context 0.2,0.7 >/dev/null
hushmatch broker site 2>/dev/null & started+=($!)
hushmatch run --quiet site/agents/{manager,acme}.toml 2>/dev/null & started+=($!)
head -c 1000000 /dev/urandom >task
[ "$("${arm[@]}" -m hushmatch.cli offload site/agents/pi.toml checksum <task)" = "$(sha256sum <task)" ]
echo "A device on $("${arm[@]}" -c 'import platform; print(platform.machine())') offloaded 1 MB over TLS."

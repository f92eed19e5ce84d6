#!/usr/bin/env bash
# Open3D needs three system libraries on Linux. Installs them as root; otherwise stops with the line to run.
set -euo pipefail

[ "$(uname)" = Linux ] || exit 0
if "${PYTHON:-python3}" -c 'import ctypes
for name in ("libGL.so.1", "libEGL.so.1", "libusb-1.0.so.0"): ctypes.CDLL(name)' 2>/dev/null; then
    exit 0
fi
if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    echo "Open3D needs system libraries that are missing. On Debian or Ubuntu, run this and try again:" >&2
    echo "    sudo apt-get update && sudo apt-get install -y libgl1 libegl1 libusb-1.0-0" >&2
    exit 2
fi
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends libgl1 libegl1 libusb-1.0-0

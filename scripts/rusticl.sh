#!/usr/bin/env bash
# rusticl.sh install DIR: unpacks Mesa's Rusticl from Debian's trixie-backports into DIR, with all that it needs.
# rusticl.sh run DIR COMMAND...: runs a command with that as /usr, and llvmpipe as its only OpenCL device, a GPU.
set -euo pipefail
mkdir -p "$2"
dir=$(cd "$2" && pwd)

if [ "$1" = run ]; then
  exec env OCL_ICD_VENDORS="$dir/root/etc/OpenCL/vendors" RUSTICL_ENABLE=llvmpipe RUSTICL_DEVICE_TYPE=gpu \
    bwrap --die-with-parent --dev-bind / / --ro-bind "$dir/root/usr" /usr "${@:3}"
fi

# shellcheck disable=SC2016 # apt expands it.
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
mkdir -p "$dir"/{state/lists/partial,cache/archives/partial,root}
printf 'deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] %s %s main\n' \
  "$mirror" trixie "$mirror" trixie-backports >"$dir/sources.list"
apt=(apt-get -qq -o Dir::Etc::SourceList="$dir/sources.list" -o Dir::Etc::SourceParts=/dev/null -o Dir::State="$dir/state"
  -o Dir::State::Status=/dev/null -o Dir::Cache="$dir/cache" -o APT::Sandbox::User="$(id -un)")
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends --target-release trixie-backports \
  mesa-opencl-icd ocl-icd-libopencl1
for package in "$dir"/cache/archives/*.deb; do dpkg-deb --extract "$package" "$dir/root"; done
rm -r "$dir"/{state,cache,sources.list}

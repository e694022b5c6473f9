#!/usr/bin/env bash
# Writes each profile's models to OUTPUT/triton, and one repository per profile, made of links to
# them, to OUTPUT/profiles/PROFILE. A model that several profiles share is stored once.
# Usage: write-repositories.sh OUTPUT PROFILE_FILE... -- [OPTION of `endoserve models repository`]...
set -euo pipefail
output=$(realpath --canonicalize-missing "$1") profiles=()
shift
while [ "$1" != -- ]; do
  profiles+=("$(basename "$1" .json)")
  shift
done
shift

mkdir -p "$output/triton"
for profile in "${profiles[@]}"; do
  endoserve models repository "$output/profiles/$profile" --profile "$profile" "$@"
  for directory in "$output/profiles/$profile"/*; do
    shared_directory=$output/triton/$(basename "$directory")
    rm -rf "$shared_directory"
    mv "$directory" "$shared_directory"
    ln -s "$shared_directory" "$directory"
  done
done

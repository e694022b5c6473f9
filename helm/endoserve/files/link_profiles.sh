# Links the models of the chosen profiles into one repository, so that Triton loads no others.
# Usage: sh link_profiles.sh PROFILES_DIRECTORY REPOSITORY PREVIOUS_PROFILE PROFILE...
set -eu
profiles_directory=$1 repository=$2 previous_profile=$3
shift 3
# The previous profile is optional: a new image may no longer have it.
if [ -n "$previous_profile" ] && [ -d "$profiles_directory/$previous_profile" ]; then
  set -- "$@" "$previous_profile"
fi
mkdir -p "$repository"
for profile; do
  if [ ! -d "$profiles_directory/$profile" ]; then
    echo "the image has no profile '$profile'; it has:" $(ls "$profiles_directory") >&2
    exit 1
  fi
  cp --no-dereference --remove-destination "$profiles_directory/$profile"/* "$repository"
done

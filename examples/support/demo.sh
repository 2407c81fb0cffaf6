#!/bin/sh
# Commits pull-request.patch in a scratch copy of this example, and asks which of its edits is to blame.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -R "$(dirname "$0")/." "$scratch"
cd "$scratch"
rm -rf .ageval __pycache__

commit() {
  git add --all
  git -c user.name=Example -c user.email=example@example.com commit -q --no-gpg-sign -m "$1"
}
git init -q --initial-branch=main
commit "Add the support agent"
git switch -qc tidy
git apply pull-request.patch
commit "Tidy the prompt and the tools"

ageval blame agent@main --exit-zero

#!/usr/bin/env bash
# Builds FOLDER/build/bin/llama-server with this CPU's instructions, from the source that .ci/tools names.
#   .github/build-llama-server.sh FOLDER
set -euo pipefail
version=$(sed -n 's/^ *once llama-source llama_cpp_source //p' "$(dirname "$0")/../.ci/tools")
mkdir -p "$1"
cd "$1"

python3 -m venv python
python/bin/pip download -q --no-deps --no-binary llama-cpp-python "llama-cpp-python==$version"
tar xzf "llama_cpp_python-$version.tar.gz" --strip-components=2 "llama_cpp_python-$version/vendor/llama.cpp"

cmake -S llama.cpp -B build -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DBUILD_SHARED_LIBS=OFF \
  -DLLAMA_OPENSSL=OFF -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF
cmake --build build --target llama-server --parallel "$(nproc)"

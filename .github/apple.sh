#!/usr/bin/env bash
# What only Apple's linker and Xcode can check. It needs no team and no phone, and keeps to macOS's bash 3.2.
#   .github/apple.sh c-library|ios-build|ios-c-library|ios-app
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

ios=aarch64-apple-ios
ios_version=18.0
# These are the flags that docs/library.md gives.
everywhere=(-framework Foundation -framework CoreFoundation -framework Metal -lobjc -liconv)
on_macos=(-framework IOKit -framework Security)
on_ios=(-framework UIKit)

build_for_ios() {
  IPHONEOS_DEPLOYMENT_TARGET=$ios_version cargo build --release --locked --no-default-features --target $ios "$@"
}

case ${1:-} in
  c-library)
    cargo build --release --locked --example ondevice
    cc tests/support/host.c -I include target/release/examples/libondevice.a "${everywhere[@]}" "${on_macos[@]}" -o "$work/host"
    cp src/catalog/tiny.toml "$work"
    (cd "$work" && BENCH_CACHE=$work/cache ./host)
    ;;
  ios-build)
    rustup target add $ios
    build_for_ios
    ;;
  ios-c-library)
    build_for_ios --example ondevice
    xcrun --sdk iphoneos clang -target arm64-apple-ios$ios_version tests/support/host.c -I include \
      target/$ios/release/examples/libondevice.a "${everywhere[@]}" "${on_ios[@]}" -o "$work/host"
    ;;
  ios-app)
    # The folder and the command of src/phone/ios/install.rs, less the signing.
    cp -R src/phone/ios/project/. "$work"
    cp target/$ios/release/bench "$work/bench-ios"
    cd "$work"
    mkdir Bench.xcodeproj
    mv project.pbxproj Bench.xcodeproj
    # On a fresh runner, xcodebuild may find no iOS platform until the simulators' service has started.
    xcrun simctl list runtimes || true
    xcrun xcodebuild -project Bench.xcodeproj -scheme Bench -configuration Release -derivedDataPath build \
      -destination generic/platform=iOS CODE_SIGNING_ALLOWED=NO PRODUCT_BUNDLE_IDENTIFIER=org.example.bench build
    app=build/Build/Products/Release-iphoneos/Bench.app
    xcrun vtool -show-build "$app/$(plutil -extract CFBundleExecutable raw "$app/Info.plist")" | grep -w IOS
    ;;
  *)
    echo "usage: $0 c-library|ios-build|ios-c-library|ios-app" >&2
    exit 2
    ;;
esac

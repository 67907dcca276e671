# GitHub hosts this image, but actionlint's list is older than it.
self-hosted-runner:
  labels: [xcode-27]

# scripts/dist.py sets the variables. The package is the archive's tree under /usr, and the service.
name: neso
arch: ${DEB_ARCH}
version: ${DEB_VERSION}
version_schema: none
maintainer: ${DEB_MAINTAINER}
section: science
priority: optional
description: |
  model inference server for Triton repositories and clients
  Neso serves ONNX, PyTorch, TensorFlow, OpenVINO, forest, Python and language
  models over HTTP and gRPC. It installs each one's runtime on first need.
depends:
  - libc6 (>= 2.28)
  - libstdc++6
  - ca-certificates
  - systemd | systemd-standalone-sysusers | systemd-sysusers
# Runtimes are fetched with pip, and llama.cpp is compiled.
recommends: [python3 (>= 3.10), python3-pip, libgomp1]
suggests: [g++]
contents:
  - {src: "${DEB_TREE}/", dst: /usr, type: tree, expand: true}
  - {src: deploy/systemd/neso.service, dst: /usr/lib/systemd/system/neso.service, file_info: {mode: 0644}}
  - {src: deploy/systemd/sysusers.conf, dst: /usr/lib/sysusers.d/neso.conf, file_info: {mode: 0644}}
  - {src: deploy/systemd/neso.default, dst: /etc/default/neso, type: config, file_info: {mode: 0640}}
  - {dst: /var/lib/neso/models, type: dir, file_info: {mode: 0755}}
scripts:
  postinstall: deploy/debian/postinst
  preremove: deploy/debian/prerm
  postremove: deploy/debian/postrm

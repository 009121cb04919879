# Read by dist.mk, in the directory where it has staged the files.
name: virtshift
arch: ${ARCH}
version: ${VERSION}
section: admin
maintainer: The virtshift project
license: Apache-2.0
description: |-
  multi-node OpenShift and OKD clusters on libvirt
  virtshift checks the host, makes the network and the machines, and watches
  the installation. When it cannot bring a cluster up, it says why.
contents:
  - {src: virtshift, dst: /usr/bin/virtshift, file_info: {mode: 0755}}
  - {src: virtshift.service, dst: /usr/lib/systemd/system/virtshift.service, file_info: {mode: 0644}}
  - {src: virtshift.sysusers, dst: /usr/lib/sysusers.d/virtshift.conf, file_info: {mode: 0644}}
  - {src: man/*.1.gz, dst: /usr/share/man/man1/, file_info: {mode: 0644}}
  - {src: completion.bash, dst: /usr/share/bash-completion/completions/virtshift, file_info: {mode: 0644}}
  - {src: completion.fish, dst: /usr/share/fish/vendor_completions.d/virtshift.fish, file_info: {mode: 0644}}
  - {src: completion.zsh, dst: /usr/share/zsh/vendor-completions/_virtshift, file_info: {mode: 0644}, packager: deb}
  - {src: completion.zsh, dst: /usr/share/zsh/site-functions/_virtshift, file_info: {mode: 0644}, packager: rpm}
  - {src: LICENSE, dst: /usr/share/doc/virtshift/copyright, file_info: {mode: 0644}, packager: deb}
  - {src: LICENSE, dst: /usr/share/licenses/virtshift/LICENSE, file_info: {mode: 0644}, packager: rpm, type: license}
scripts:
  postinstall: postinstall.sh
# Not hard dependencies: a laptop that drives a remote host needs none of them.
overrides:
  deb:
    recommends: [libvirt-daemon-system, qemu-system-x86, qemu-utils, dnsmasq-base]
  rpm:
    recommends: [libvirt-daemon-kvm]

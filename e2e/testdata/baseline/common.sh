# What the baseline scripts share. They run in a directory with the Ignition files.
set -eu
export LIBVIRT_DEFAULT_URI=qemu:///system
domain=baseline.example.test
pool=/var/lib/libvirt/images/baseline
nodes="bootstrap:10 master-0:11 master-1:12 master-2:13 worker-0:51 worker-1:52"

create_pool() {
  virsh -q pool-define-as baseline dir --target $pool
  virsh -q pool-start baseline --build
}

upload_image() {
  virsh -q vol-create-as baseline base.qcow2 "$(stat -c %s "$1")"
  virsh -q vol-upload --pool baseline base.qcow2 "$1"
  virsh -q pool-refresh baseline
}

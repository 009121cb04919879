# Six nodes as guides write it: virsh for the network and storage, then virt-install for each node.
. "$(dirname "$0")/common.sh"

virsh -q net-define network.xml
virsh -q net-start baseline
create_pool
upload_image "$1"
for entry in $nodes; do
  node=${entry%:*}
  virsh -q vol-create-as baseline "$node.qcow2" 1G --format qcow2 --backing-vol base.qcow2 --backing-vol-format qcow2
  virsh -q vol-create-as baseline "$node.ign" 0
  virsh -q vol-upload --pool baseline "$node.ign" "${node%-*}.ign"
  virt-install --quiet --name "baseline-$node" --virt-type qemu --cpu mode=maximum --vcpus 1 --memory 256 \
    --osinfo fedora-coreos-stable --import --disk "vol=baseline/$node.qcow2,bus=virtio" \
    --network "network=baseline,model=virtio,mac=52:54:00:00:00:${entry#*:}" --graphics none --noautoconsole \
    --sysinfo "type=fwcfg,entry0.name=opt/com.coreos/config,entry0.file=$pool/$node.ign"
done

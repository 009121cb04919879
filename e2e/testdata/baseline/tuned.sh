# Six nodes as fast as virsh goes: the image uploaded, the XML ready, and one virsh a node, all at once.
. "$(dirname "$0")/common.sh"

virsh -q 'net-define network.xml; net-start baseline'
for entry in $nodes; do
  node=${entry%:*}
  virsh -q "vol-create-as baseline $node.qcow2 1G --format qcow2 --backing-vol base.qcow2 --backing-vol-format qcow2;
    vol-create-as baseline $node.ign 0; vol-upload --pool baseline $node.ign ${node%-*}.ign;
    define $node.xml; start baseline-$node" &
done
wait

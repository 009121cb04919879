# Removes what guide.sh or tuned.sh made, with one virsh after another.
. "$(dirname "$0")/common.sh"

for entry in $nodes; do
  node=${entry%:*}
  virsh -q destroy "baseline-$node"
  virsh -q undefine "baseline-$node"
  virsh -q vol-delete --pool baseline "$node.qcow2"
  virsh -q vol-delete --pool baseline "$node.ign"
done
virsh -q vol-delete --pool baseline base.qcow2
virsh -q pool-destroy baseline
virsh -q pool-delete baseline
virsh -q pool-undefine baseline
virsh -q net-destroy baseline
virsh -q net-undefine baseline

# Makes the pool and uploads the image, for tuned.sh.
. "$(dirname "$0")/common.sh"

create_pool
upload_image "$1"

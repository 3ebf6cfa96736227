import sys

from moorage_live.supervisor import main

sys.exit(main(sys.argv[1:]))

from vot_node.node import main

raise SystemExit(main())

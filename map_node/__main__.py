from map_node.node import main

raise SystemExit(main())

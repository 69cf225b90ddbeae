from retrieval_node.node import main

raise SystemExit(main())

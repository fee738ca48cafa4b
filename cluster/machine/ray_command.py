"""The `ray` command as a node runs it, without the server for ray:// addresses."""

from ray.scripts.scripts import main

from privtune.cluster.ray_internals import node_patches

if __name__ == "__main__":
    with node_patches():
        main()

"""Works out which processes can exist in an image, and loads each of them."""

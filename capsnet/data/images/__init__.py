"""Operations on images: decoding, axis layout, value ranges, resizing and affine transforms."""

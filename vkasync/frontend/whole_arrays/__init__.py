"""Operations on whole arrays: element-wise expressions, assignment to views, reductions, products, sorts and scans."""

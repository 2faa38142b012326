"""Operations on whole arrays, sorts and scans."""

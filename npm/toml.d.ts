declare module "*/weir.toml" {
  const text: string;
  export default text;
}

export default function Home() {
  return <h1>A static page</h1>;
}
